# Installs libberth with its headers, and what find_package and pkg-config need. The prefix can be moved.

include(CMakePackageConfigHelpers)

# Every program, for the wheel and the man pages.
if(PROJECT_IS_TOP_LEVEL)
  get_directory_property(program_targets BUILDSYSTEM_TARGETS)
  list(FILTER program_targets INCLUDE REGEX "_program$")
  add_custom_target(berth_programs)
  add_dependencies(berth_programs ${program_targets})
endif()

install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/berth TYPE INCLUDE)
# tl::expected is part of the C++ ABI, so users get the very header that the library was built with.
get_target_property(expected_folders tl::expected INTERFACE_INCLUDE_DIRECTORIES)
find_file(BERTH_EXPECTED_HEADER tl/expected.hpp HINTS ${expected_folders} REQUIRED)
set(third_party ${CMAKE_INSTALL_INCLUDEDIR}/berth/third_party)
install(FILES ${BERTH_EXPECTED_HEADER} DESTINATION ${third_party}/tl)

set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/berth)
install(TARGETS berth EXPORT berth INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} ${third_party})
install(EXPORT berth NAMESPACE berth:: FILE berth-targets.cmake DESTINATION ${config_folder})
write_basic_package_version_file(berth-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/berth-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/berth-config-version.cmake
        DESTINATION ${config_folder})

file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/berth.pc.in berth.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/berth.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
