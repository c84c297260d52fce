find_package(Threads REQUIRED)
find_package(SQLite3 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(tl-expected REQUIRED)
# Used as headers alone: their shared builds would bring the dynamic libstdc++ with them.
find_path(FMT_INCLUDE_DIR fmt/core.h REQUIRED)
find_path(TOML_INCLUDE_DIR toml++/toml.h REQUIRED)
find_path(UTF8_INCLUDE_DIR utf8.h PATH_SUFFIXES utf8cpp REQUIRED)
# berth-probe loads libdbus when it needs it, so only the headers are used here.
find_path(DBUS_INCLUDE_DIR dbus/dbus.h PATH_SUFFIXES dbus-1.0 REQUIRED)
find_path(DBUS_ARCH_INCLUDE_DIR dbus/dbus-arch-deps.h PATHS ${CMAKE_PREFIX_PATH} ${CMAKE_SYSTEM_PREFIX_PATH} REQUIRED
          PATH_SUFFIXES lib/${CMAKE_LIBRARY_ARCHITECTURE}/dbus-1.0/include lib64/dbus-1.0/include lib/dbus-1.0/include)

# Most of the time to compile a file goes on the standard headers, so compiling a folder as one file is three times
# as fast. The price is that private names must be unique within a folder.
option(BERTH_UNITY "Compile each folder as one translation unit" ON)
# These set a macro that changes a header which their neighbours include too.
set_source_files_properties(base/format.cpp config/section.cpp programs/serve/http_parser.cpp programs/top/terminal.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# One library for each folder: `queue/store` becomes berth_queue_store. MORE_FOLDERS names subfolders that belong
# to the same library. scripts/lint-layers checks that each folder includes only the layers below it.
function(berth_part folder)
  cmake_parse_arguments(PARSE_ARGV 1 part "" "" MORE_FOLDERS)
  string(REPLACE "/" "_" name berth_${folder})
  add_library(${name} STATIC)
  foreach(each IN LISTS folder part_MORE_FOLDERS)
    file(GLOB sources CONFIGURE_DEPENDS ${each}/*.cpp)
    string(REPLACE "/" "_" group ${each})
    list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
    target_sources(${name} PRIVATE ${sources})
    set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_target_properties(${name} PROPERTIES UNITY_BUILD ${BERTH_UNITY} UNITY_BUILD_MODE GROUP)
  target_link_libraries(${name} PUBLIC ${part_UNPARSED_ARGUMENTS})
endfunction()

berth_part(base tl::expected)
target_include_directories(berth_base PUBLIC ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(berth_base SYSTEM PUBLIC ${FMT_INCLUDE_DIR})
target_include_directories(berth_base SYSTEM PRIVATE ${UTF8_INCLUDE_DIR})
target_compile_definitions(berth_base PUBLIC BERTH_VERSION="${PROJECT_VERSION}")
berth_part(scheduler berth_base)
berth_part(guards berth_base)
berth_part(os berth_base Threads::Threads)
berth_part(os/sqlite berth_os SQLite::SQLite3)
berth_part(codec berth_base nlohmann_json::nlohmann_json)
berth_part(devices berth_os berth_scheduler ${CMAKE_DL_LIBS})
berth_part(config berth_os berth_scheduler berth_guards)
target_include_directories(berth_config SYSTEM PRIVATE ${TOML_INCLUDE_DIR})
berth_part(protocol berth_os berth_scheduler berth_guards berth_codec)
berth_part(client berth_protocol)
berth_part(job berth_client)
berth_part(keeper berth_job berth_config)
target_sources(berth_keeper PRIVATE cap/library_search.cpp)
berth_part(broker berth_config berth_devices berth_job
           MORE_FOLDERS broker/board broker/handlers broker/leases broker/waiting broker/readings broker/guards broker/views)
berth_part(broker/shell berth_broker berth_os_sqlite MORE_FOLDERS broker/record)
berth_part(slurm berth_keeper)
berth_part(queue berth_keeper berth_config MORE_FOLDERS queue/client)
berth_part(queue/store berth_queue berth_slurm berth_os_sqlite)
berth_part(queue/runner berth_queue_store)
berth_part(api/lease berth_job)
berth_part(api/controller berth_scheduler berth_guards Threads::Threads)
berth_part(api/c berth_api_lease)
berth_part(ui berth_queue berth_slurm)

function(berth_program name folder)
  string(REPLACE "/" "_" part ${folder})
  add_executable(${name}_program ${folder}/main.cpp)
  set_target_properties(${name}_program PROPERTIES OUTPUT_NAME ${name}
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  target_link_libraries(${name}_program PRIVATE berth_${part})
  # Loading libstdc++ would double the time that `berth run` takes to start.
  target_link_options(${name}_program PRIVATE -static-libstdc++ -static-libgcc LINKER:--gc-sections LINKER:--as-needed)
  install(TARGETS ${name}_program)
endfunction()

berth_part(programs/berth berth_ui)
# The command writes this file into each snapshot, so it has the text built in.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS programs/berth/snapshot_hook.py)
file(READ programs/berth/snapshot_hook.py snapshot_hook)
file(CONFIGURE OUTPUT generated/snapshot_hook.inc CONTENT "R\"python(@snapshot_hook@)python\"\n" @ONLY)
target_include_directories(berth_programs_berth PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
berth_program(berth programs/berth)
berth_program(berthd broker/shell)
berth_program(berth-runner queue/runner)

# The dynamic loader is a fifth of what `berth run` costs. The probe fails without a static libc, and under
# most sanitizers.
option(BERTH_STATIC "Link the berth command statically, where that is possible" ON)
include(CheckLinkerFlag)
check_linker_flag(CXX -static BERTH_CAN_LINK_STATICALLY)
if(BERTH_STATIC AND BERTH_CAN_LINK_STATICALLY)
  target_link_options(berth_program PRIVATE -static)
endif()

berth_part(programs/probe berth_config berth_devices)
target_include_directories(berth_programs_probe SYSTEM PRIVATE ${DBUS_INCLUDE_DIR} ${DBUS_ARCH_INCLUDE_DIR})
berth_program(berth-probe programs/probe)
berth_part(programs/doctor berth_ui berth_devices)
berth_program(berth-doctor programs/doctor)
berth_part(programs/replay berth_ui)
berth_program(berth-replay programs/replay)
berth_part(programs/slurm berth_ui)
berth_program(berth-slurm programs/slurm)
include(cap/libraries.cmake)
# These three need libraries that nothing else does.
include(programs/serve/program.cmake)
include(programs/top/program.cmake)
include(programs/web/program.cmake)

include(${PROJECT_SOURCE_DIR}/cmake/shared_library.cmake)
include(${PROJECT_SOURCE_DIR}/cmake/package.cmake)
