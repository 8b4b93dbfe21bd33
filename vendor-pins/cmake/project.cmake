# Included after upstream's project() call. It patches nothing: it adjusts the targets once upstream has declared them.
include_guard(GLOBAL)
include("${CMAKE_CURRENT_LIST_DIR}/batches.cmake")

# Upstream writes the number of jobs into /MP, which Ninja has no use for. Another number would recompile everything.
if(CMAKE_GENERATOR MATCHES "Ninja")
  string(REGEX REPLACE "(^| )/MP[0-9]*( |$)" " " CMAKE_C_FLAGS "${CMAKE_C_FLAGS}")
  string(REGEX REPLACE "(^| )/MP[0-9]*( |$)" " " CMAKE_CXX_FLAGS "${CMAKE_CXX_FLAGS}")
endif()

function(multiep_targets_below folder result)
  get_property(targets DIRECTORY "${folder}" PROPERTY BUILDSYSTEM_TARGETS)
  get_property(children DIRECTORY "${folder}" PROPERTY SUBDIRECTORIES)
  foreach(child IN LISTS children)
    multiep_targets_below("${child}" more)
    list(APPEND targets ${more})
  endforeach()
  set(${result} ${targets} PARENT_SCOPE)
endfunction()

# Upstream names each provider's list of exports without quotes, so a space in the source's path fails the last link.
function(multiep_quote_source_paths target)
  get_target_property(flags ${target} LINK_FLAGS)
  if(flags AND ONNXRUNTIME_ROOT MATCHES " " AND NOT flags MATCHES "\"")
    string(REPLACE "${ONNXRUNTIME_ROOT}" "<root>" flags "${flags}")
    string(REGEX REPLACE "(<root>[^ ]*)" "\"\\1\"" flags "${flags}")
    string(REPLACE "<root>" "${ONNXRUNTIME_ROOT}" flags "${flags}")
    set_target_properties(${target} PROPERTIES LINK_FLAGS "${flags}")
  endif()
endfunction()

function(multiep_adjust_targets)
  multiep_targets_below("${CMAKE_SOURCE_DIR}" targets)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    if(type MATCHES "^(SHARED|MODULE)_LIBRARY$")
      multiep_quote_source_paths(${target})
    elseif(type STREQUAL "STATIC_LIBRARY" AND MULTIEP_ONLY_LINKED)
      # One that a shipped library links is still built, as its dependency.
      set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL TRUE)
    endif()
    if(target IN_LIST MULTIEP_BATCHED)
      multiep_batch(${target})
    endif()
  endforeach()
endfunction()

cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL multiep_adjust_targets)
