# For --combine: compiles the core as upstream does for the EP named in MULTIEP_COMBINED, without that EP's provider.
#
# Upstream's own switch, onnxruntime_USE_CUDA_INTERFACE, is not enough. In 1.21 it reaches the last target only. Later
# it defines another macro than the one that shapes the text-generation kernels, from which the provider's derive.

# This list decides which symbols.txt files give the core's exports. Upstream starts it with the CPU's name.
function(multiep_export_combined variable access value)
  if(access STREQUAL "MODIFIED_ACCESS" AND value STREQUAL "cpu")
    set(${variable} cpu ${MULTIEP_COMBINED} PARENT_SCOPE)
  endif()
endfunction()
variable_watch(ONNXRUNTIME_PROVIDER_NAMES multiep_export_combined)

function(multiep_define_combined)
  get_property(targets DIRECTORY "${CMAKE_SOURCE_DIR}" PROPERTY BUILDSYSTEM_TARGETS)
  list(FILTER targets INCLUDE REGEX "^onnxruntime")
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    if(type MATCHES "^(STATIC|OBJECT|SHARED|MODULE)_LIBRARY$")
      target_compile_definitions(${target} PRIVATE ${MULTIEP_COMBINED_MACROS})
    endif()
  endforeach()
endfunction()
cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL multiep_define_combined)
