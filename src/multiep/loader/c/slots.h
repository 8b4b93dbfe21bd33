/* The few slots of OrtApi that the loader knows: each one's name, its index, and the C API version that brought it.
 *
 * ONNX Runtime only ever appends to that table. A test holds these rows against its real headers. */
#ifndef MULTIEP_SLOTS_H
#define MULTIEP_SLOTS_H

#define KNOWN_SLOTS(SLOT) \
  SLOT(CreateStatus, 0, 1) \
  SLOT(GetErrorCode, 1, 1) \
  SLOT(GetErrorMessage, 2, 1) \
  SLOT(CreateEnv, 3, 1) \
  SLOT(CreateEnvWithCustomLogger, 4, 1) \
  SLOT(DisableTelemetryEvents, 6, 1) \
  SLOT(CreateSession, 7, 1) \
  SLOT(CreateSessionFromArray, 8, 1) \
  SLOT(ReleaseStatus, 93, 1) \
  SLOT(ReleaseSession, 95, 1) \
  SLOT(CreateEnvWithGlobalThreadPools, 119, 3) \
  SLOT(GetAvailableProviders, 125, 4) \
  SLOT(ReleaseAvailableProviders, 126, 4) \
  SLOT(AddSessionConfigEntry, 130, 5) \
  SLOT(CreateEnvWithCustomLoggerAndGlobalThreadPools, 151, 6) \
  SLOT(SessionOptionsAppendExecutionProvider_CUDA, 152, 6) \
  SLOT(SessionOptionsAppendExecutionProvider_ROCM, 153, 6) \
  SLOT(SessionOptionsAppendExecutionProvider_OpenVINO, 154, 6) \
  SLOT(SessionOptionsAppendExecutionProvider_TensorRT, 159, 7) \
  SLOT(SetCurrentGpuDeviceId, 160, 7) \
  SLOT(GetCurrentGpuDeviceId, 161, 7) \
  SLOT(CreateSessionWithPrepackedWeightsContainer, 168, 8) \
  SLOT(CreateSessionFromArrayWithPrepackedWeightsContainer, 169, 8) \
  SLOT(SessionOptionsAppendExecutionProvider_TensorRT_V2, 170, 9) \
  SLOT(CreateTensorRTProviderOptions, 171, 9) \
  SLOT(UpdateTensorRTProviderOptions, 172, 9) \
  SLOT(ReleaseTensorRTProviderOptions, 174, 9) \
  SLOT(GetExecutionProviderApi, 195, 10) \
  SLOT(SessionOptionsAppendExecutionProvider_CUDA_V2, 204, 11) \
  SLOT(CreateCUDAProviderOptions, 205, 11) \
  SLOT(UpdateCUDAProviderOptions, 206, 11) \
  SLOT(ReleaseCUDAProviderOptions, 208, 11) \
  SLOT(SessionOptionsAppendExecutionProvider_MIGraphX, 209, 11) \
  SLOT(SessionOptionsAppendExecutionProvider, 216, 12) \
  SLOT(GetTrainingApi, 219, 13) \
  SLOT(HasSessionConfigEntry, 237, 14) \
  SLOT(SessionOptionsAppendExecutionProvider_Dnnl, 239, 15) \
  SLOT(CreateDnnlProviderOptions, 240, 15) \
  SLOT(GetBuildInfoString, 254, 15) \
  SLOT(CreateROCMProviderOptions, 255, 16) \
  SLOT(SessionOptionsAppendExecutionProvider_OpenVINO_V2, 275, 17) \
  SLOT(SessionOptionsAppendExecutionProvider_VitisAI, 276, 18) \
  SLOT(GetModelEditorApi, 291, 22) \
  SLOT(GetCompileApi, 294, 22) \
  SLOT(RegisterExecutionProviderLibrary, 301, 22) \
  SLOT(GetEpDevices, 303, 22) \
  SLOT(SessionOptionsAppendExecutionProvider_V2, 304, 22) \
  SLOT(SessionOptionsSetEpSelectionPolicy, 305, 22) \
  SLOT(SessionOptionsSetEpSelectionPolicyDelegate, 306, 22) \
  SLOT(EpDevice_EpName, 312, 22) \
  SLOT(GetEpApi, 317, 22) \
  SLOT(GetInteropApi, 395, 24) \
  SLOT(CreateEnvWithOptions, 406, 24) \
  SLOT(GetExperimentalFunction, 422, 28)

#define DECLARE_SLOT(name, index, version) SLOT_##name = index, SINCE_##name = version,
enum { KNOWN_SLOTS(DECLARE_SLOT) };

/* A core does not tell its table's length. This is far more than any release has. */
enum { TABLE_SLOTS = 0x300 };

#endif
