// An application that knows nothing of the loader. It asks for each EP by the plain call, keeps all the sessions open,
// and prints a line for each EP and model.
using System;
using System.Collections.Generic;
using System.IO;
using System.Linq;
using Microsoft.ML.OnnxRuntime;

try
{
    Console.WriteLine("listed: " + string.Join(" ", OrtEnv.Instance().GetAvailableProviders()));
}
catch (Exception error)
{
    Console.WriteLine("no runtime: " + error.GetBaseException().Message.ReplaceLineEndings(" "));
    return;
}

var providers = new (string Name, Action<SessionOptions> Add)[]
{
    ("CUDA", options => options.AppendExecutionProvider_CUDA()),
    ("DML", options => options.AppendExecutionProvider_DML()),
    ("CPU", options => options.AppendExecutionProvider_CPU()),
};
var sessions = new List<InferenceSession>();
foreach (var (name, add) in providers)
{
    foreach (var model in args)
    {
        string said;
        try
        {
            using var options = new SessionOptions();
            add(options);
            var session = new InferenceSession(File.ReadAllBytes(model), options);
            sessions.Add(session);
            using var x = OrtValue.CreateTensorValueFromMemory(new[] { 1f, -2f, 0.5f, 3f, 0.25f, -1f }, new long[] { 2, 3 });
            using var run = new RunOptions();
            using var y = session.Run(run, session.InputNames, new[] { x }, session.OutputNames);
            said = "gave " + string.Join(" ", y.First().GetTensorDataAsSpan<float>().ToArray());
        }
        catch (Exception error)
        {
            said = $"{error.GetType().Name} {error.Message.ReplaceLineEndings(" ")}";
        }
        Console.WriteLine($"{name} {Path.GetFileNameWithoutExtension(model)}: {said}");
    }
}
sessions.ForEach(session => session.Dispose());
