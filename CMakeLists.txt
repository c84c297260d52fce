cmake_minimum_required(VERSION 3.22)
project(berth VERSION 0.2.0 LANGUAGES CXX
        DESCRIPTION "Lets jobs share GPUs without running out of memory")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# These two would change a project that fetches berth.
if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_TESTING "Build the tests, the examples and the benchmarks" OFF)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()
option(BERTH_WERROR "Treat compiler warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
# -O3 makes the programs larger, and so slower to start, and no faster to run.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
add_compile_options(-Wall -Wextra -Wpedantic -Wconversion -Wshadow -Wno-missing-field-initializers
                    -Wno-sign-conversion -ffunction-sections -fdata-sections
                    $<$<BOOL:${BERTH_WERROR}>:-Werror>)

include(GNUInstallDirs)
add_subdirectory(src)
# A source distribution for pip leaves this folder out.
if(PROJECT_IS_TOP_LEVEL AND EXISTS ${PROJECT_SOURCE_DIR}/packaging)
  add_subdirectory(packaging)
endif()

if(BUILD_TESTING AND PROJECT_IS_TOP_LEVEL)
  enable_testing()
  enable_language(C)
  set(CMAKE_C_STANDARD 99)
  set(CMAKE_C_EXTENSIONS OFF)
  add_subdirectory(tests)
  add_subdirectory(bench)
  add_subdirectory(examples)
  find_package(Threads REQUIRED)
  add_executable(c_api_checks tests/e2e/c_api_checks.c)
  target_link_libraries(c_api_checks PRIVATE berth::berth Threads::Threads)
endif()
