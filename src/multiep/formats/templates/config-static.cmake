# ONNX Runtime %version as a static library. Defines the target onnxruntime::onnxruntime, and
# onnxruntime_RUNTIME_LIBRARIES: the shared libraries, if any, that must ship in the program's own folder.
# With MSVC, give onnxruntime_MSVC_RUNTIME_LIBRARY to CMAKE_MSVC_RUNTIME_LIBRARY.
get_filename_component(_onnxruntime_root "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

if(NOT TARGET onnxruntime::onnxruntime)
  add_library(onnxruntime::onnxruntime STATIC IMPORTED)
  set_target_properties(onnxruntime::onnxruntime PROPERTIES
    IMPORTED_LOCATION "${_onnxruntime_root}/%core"
    INTERFACE_INCLUDE_DIRECTORIES "${_onnxruntime_root}/%include"
    INTERFACE_LINK_LIBRARIES "%system_libraries"
    INTERFACE_LINK_OPTIONS "%options")
endif()

set(onnxruntime_MSVC_RUNTIME_LIBRARY "%msvc_runtime")
set(onnxruntime_RUNTIME_LIBRARIES "%libraries")
list(TRANSFORM onnxruntime_RUNTIME_LIBRARIES PREPEND "${_onnxruntime_root}/")
unset(_onnxruntime_root)
