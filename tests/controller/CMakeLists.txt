add_executable(controller_tests admission_test.cpp grant_test.cpp)
target_link_libraries(controller_tests PRIVATE berth_api_controller GTest::gtest_main)
target_compile_options(controller_tests PRIVATE -O0)
add_test(NAME controller COMMAND controller_tests --gtest_brief=1)

add_executable(example_query_engine ${PROJECT_SOURCE_DIR}/examples/query_engine.cpp)
target_link_libraries(example_query_engine PRIVATE berth::berth)
add_test(NAME example-query-engine COMMAND example_query_engine)
set_tests_properties(controller example-query-engine PROPERTIES TIMEOUT 120)

# All that holds shared state is compiled again under the sanitizer, as one unit to save time. Formatting and
# parsing come from berth_base as they are.
file(GLOB stress_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/api/controller/*.cpp
     ${PROJECT_SOURCE_DIR}/src/scheduler/*.cpp)
list(APPEND stress_sources ${PROJECT_SOURCE_DIR}/src/guards/health.cpp ${PROJECT_SOURCE_DIR}/src/guards/pressure.cpp)
set_source_files_properties(stress.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

function(berth_controller_stress name sanitizers)
  add_executable(controller_stress_${name} stress.cpp ${stress_sources})
  set_target_properties(controller_stress_${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
                        EXPORT_COMPILE_COMMANDS OFF)
  target_compile_options(controller_stress_${name} PRIVATE -O1 -g1 -fsanitize=${sanitizers}
                         -fno-sanitize-recover=all)
  target_link_options(controller_stress_${name} PRIVATE -fsanitize=${sanitizers})
  target_link_libraries(controller_stress_${name} PRIVATE berth_base Threads::Threads)
  add_test(NAME controller-stress-${name} COMMAND controller_stress_${name})
  set_tests_properties(controller-stress-${name} PROPERTIES TIMEOUT 120)
endfunction()

# Sanitizers do not mix, so a build that has its own runs only the plain copy.
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  berth_controller_stress(tsan thread)
  berth_controller_stress(asan address,undefined)
endif()
add_executable(controller_stress stress.cpp)
target_link_libraries(controller_stress PRIVATE berth_api_controller)
add_test(NAME controller-stress COMMAND controller_stress)
set_tests_properties(controller-stress PROPERTIES TIMEOUT 120)
