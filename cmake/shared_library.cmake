# libberth, and its twin for the Python package.

set(public_parts berth_api_c berth_api_controller berth_api_lease berth_job berth_client berth_protocol berth_codec berth_os
                 berth_guards berth_scheduler berth_base)

# It takes the parts' objects, since nothing in it calls what it exports. The version script hides the templates
# of the standard library, which visibility alone does not. It starts ../bin/berthd, so that is built with it.
function(berth_shared_library name kind folder exports)
  add_library(${name} ${kind})
  foreach(part IN LISTS public_parts)
    target_sources(${name} PRIVATE $<TARGET_OBJECTS:${part}>)
  endforeach()
  target_link_libraries(${name} PRIVATE ${public_parts} ${CMAKE_DL_LIBS})
  set(script ${PROJECT_SOURCE_DIR}/cmake/${exports})
  target_link_options(${name} PRIVATE LINKER:--version-script=${script} LINKER:--gc-sections LINKER:--as-needed)
  set_target_properties(${name} PROPERTIES OUTPUT_NAME berth LINKER_LANGUAGE CXX LINK_DEPENDS ${script}
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
  add_dependencies(${name} berthd_program berth-probe_program)
endfunction()

berth_shared_library(berth SHARED lib exports.map)
add_library(berth::berth ALIAS berth)
# Before 1.0, a program has to be rebuilt for each minor version.
set_target_properties(berth PROPERTIES VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_include_directories(berth INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(berth INTERFACE $<BUILD_INTERFACE:tl::expected>)
# A project in plain C knows no C++ features, and fails if it is asked for one.
target_compile_features(berth INTERFACE $<$<BOOL:$<CXX_COMPILER_ID>>:cxx_std_20>)

if(PROJECT_IS_TOP_LEVEL)
  # It exports the C API alone and has its own libstdc++, since conda's Python brings one that is often older.
  berth_shared_library(berth_python MODULE python exports_c.map)
  target_link_options(berth_python PRIVATE -static-libstdc++)
else()
  # Another project may move the library within its build tree, or build several configurations there.
  target_compile_definitions(berth_client PRIVATE BERTH_BROKER_FALLBACK="$<TARGET_FILE:berthd_program>")
endif()
