# For Visual Studio and other toolchains; `multiep plugin build` does not need it.
#   cmake -B build/cmake -DORT_INCLUDE_DIR=<the folder with onnxruntime_c_api.h, 1.23 or later>
#   cmake --build build/cmake --config Release
cmake_minimum_required(VERSION 3.21)
project(@name@ C CXX)

find_path(ORT_INCLUDE_DIR onnxruntime_ep_c_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS src/*.c src/*.cpp)
add_library(@name@ SHARED ${sources})
target_include_directories(@name@ SYSTEM PRIVATE "${ORT_INCLUDE_DIR}")
target_compile_features(@name@ PRIVATE c_std_11 cxx_std_17)
set_target_properties(@name@ PROPERTIES C_VISIBILITY_PRESET hidden CXX_VISIBILITY_PRESET hidden)
