# ONNX Runtime %version. Defines the target onnxruntime::onnxruntime, and onnxruntime_RUNTIME_LIBRARIES:
# the files to ship with an application, which must stay in one folder.
get_filename_component(_onnxruntime_root "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

if(NOT TARGET onnxruntime::onnxruntime)
  add_library(onnxruntime::onnxruntime SHARED IMPORTED)
  set_target_properties(onnxruntime::onnxruntime PROPERTIES
    IMPORTED_LOCATION "${_onnxruntime_root}/%core"
    INTERFACE_INCLUDE_DIRECTORIES "${_onnxruntime_root}/%include")
  if(WIN32)
    set_target_properties(onnxruntime::onnxruntime PROPERTIES IMPORTED_IMPLIB "${_onnxruntime_root}/%import_library")
  endif()
endif()

set(onnxruntime_RUNTIME_LIBRARIES "%libraries")
list(TRANSFORM onnxruntime_RUNTIME_LIBRARIES PREPEND "${_onnxruntime_root}/")
unset(_onnxruntime_root)
