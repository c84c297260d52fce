find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
# The system's own first: that is where the distribution's pytest is.
find_program(BERTH_PYTHON python3 HINTS /usr/bin REQUIRED)

function(berth_fake_nvml name)
  add_library(fake_${name} SHARED fakes/nvml.cpp)
  set_target_properties(fake_${name} PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${name})
  target_compile_definitions(fake_${name} PRIVATE ${ARGN})
endfunction()
berth_fake_nvml(nvml)
berth_fake_nvml(nvml-old FAKE_NVML_OLD)
add_library(fake_cuda SHARED fakes/cuda.cpp)
set_target_properties(fake_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/nvml)

file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(unit_tests ${unit_sources})
target_link_libraries(unit_tests PRIVATE berth_broker berth_queue_runner berth_programs_top berth_programs_web
                      GTest::gtest_main rapidcheck)
# They check results, not speed, and compile in half the time.
target_compile_options(unit_tests PRIVATE -O0)
add_dependencies(unit_tests fake_nvml)
add_test(NAME unit COMMAND unit_tests --gtest_brief=1)

add_executable(library_tests library/lease_test.cpp)
target_link_libraries(library_tests PRIVATE berth_api_controller berth_api_lease GTest::gtest_main)
target_compile_options(library_tests PRIVATE -O0)

file(GLOB simulation_sources CONFIGURE_DEPENDS sim/*.cpp)
add_executable(simulation ${simulation_sources})
target_link_libraries(simulation PRIVATE berth_scheduler berth_guards)
add_test(NAME simulation COMMAND simulation)

add_executable(fuzz_seeds fuzz/targets.cpp fuzz/replay.cpp)
target_link_libraries(fuzz_seeds PRIVATE berth_programs_replay)
target_compile_options(fuzz_seeds PRIVATE -O0)
add_test(NAME fuzz-seeds COMMAND fuzz_seeds ${CMAKE_CURRENT_SOURCE_DIR}/fuzz/seeds)

add_test(NAME end-to-end COMMAND ${BERTH_PYTHON} -B -m pytest -q -n 3 --dist loadgroup
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(end-to-end PROPERTIES ENVIRONMENT BERTH_BUILD=${PROJECT_BINARY_DIR} TIMEOUT 1200)
add_subdirectory(controller)
