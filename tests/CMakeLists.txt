find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
# The system's own first: that is where the distribution's pytest is.
find_program(BERTH_PYTHON python3 HINTS /usr/bin REQUIRED)

file(GLOB fake_cuda_sources CONFIGURE_DEPENDS fakes/cuda/*.cpp)
function(berth_fake_driver name)
  add_library(fake_${name} SHARED fakes/nvml.cpp)
  add_library(fake_${name}_cuda SHARED ${fake_cuda_sources})
  set_target_properties(fake_${name} PROPERTIES OUTPUT_NAME nvidia-ml)
  set_target_properties(fake_${name}_cuda PROPERTIES OUTPUT_NAME cuda UNITY_BUILD ON)
  foreach(target fake_${name} fake_${name}_cuda)
    set_target_properties(${target} PROPERTIES SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${name})
    target_compile_definitions(${target} PRIVATE ${ARGN})
  endforeach()
endfunction()
berth_fake_driver(nvml)
berth_fake_driver(nvml-old FAKE_NVML_OLD)

# It must find the driver as a user's program does, and not by a path that is built into it.
add_executable(cap_stress cap/stress.cpp)
target_link_libraries(cap_stress PRIVATE fake_nvml_cuda)
set_target_properties(cap_stress PROPERTIES SKIP_BUILD_RPATH ON)

file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(unit_tests ${unit_sources} broker_sim/machine.cpp)
target_link_libraries(unit_tests PRIVATE berth_broker_shell berth_queue_runner berth_programs_serve berth_programs_top berth_programs_web
                      GTest::gtest_main rapidcheck)
# They check results, not speed, and compile in half the time.
target_compile_options(unit_tests PRIVATE -O0)
set_target_properties(unit_tests PROPERTIES UNITY_BUILD ${BERTH_UNITY} UNITY_BUILD_BATCH_SIZE 12)
add_dependencies(unit_tests fake_nvml)
add_test(NAME unit COMMAND unit_tests --gtest_brief=1)

add_executable(library_tests library/lease_test.cpp)
target_link_libraries(library_tests PRIVATE berth_api_controller berth_api_lease GTest::gtest_main)
target_compile_options(library_tests PRIVATE -O0)

file(GLOB simulation_sources CONFIGURE_DEPENDS sim/*.cpp)
add_executable(simulation ${simulation_sources})
set_target_properties(simulation PROPERTIES UNITY_BUILD ${BERTH_UNITY})
target_link_libraries(simulation PRIVATE berth_scheduler berth_guards)
add_test(NAME simulation COMMAND simulation)

file(GLOB broker_simulation_sources CONFIGURE_DEPENDS broker_sim/*.cpp)
add_executable(broker_simulation ${broker_simulation_sources})
set_target_properties(broker_simulation PROPERTIES UNITY_BUILD ${BERTH_UNITY})
target_link_libraries(broker_simulation PRIVATE berth_programs_serve berth_broker)
add_test(NAME broker-simulation COMMAND broker_simulation)

add_executable(fuzz_seeds fuzz/targets.cpp fuzz/replay.cpp)
target_link_libraries(fuzz_seeds PRIVATE berth_programs_replay)
target_compile_options(fuzz_seeds PRIVATE -O0)
add_test(NAME fuzz-seeds COMMAND fuzz_seeds ${CMAKE_CURRENT_SOURCE_DIR}/fuzz/seeds)
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  # scripts/fuzz builds this one, in which libFuzzer takes the place of replay.cpp.
  add_executable(fuzzer EXCLUDE_FROM_ALL fuzz/targets.cpp)
  target_link_libraries(fuzzer PRIVATE berth_programs_replay -fsanitize=fuzzer)
endif()

add_test(NAME end-to-end COMMAND ${BERTH_PYTHON} -B -m pytest -q -n 3 --dist loadgroup
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(end-to-end PROPERTIES ENVIRONMENT BERTH_BUILD=${PROJECT_BINARY_DIR} TIMEOUT 1200)
add_subdirectory(controller)
