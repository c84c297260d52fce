# What is installed beside the programs, and the packages of it all. 

add_subdirectory(help)

install(FILES ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/CHANGELOG.md ${PROJECT_SOURCE_DIR}/CONTRIBUTING.md
              ${PROJECT_SOURCE_DIR}/LICENSE ${PROJECT_SOURCE_DIR}/NOTICE TYPE DOC)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs ${PROJECT_SOURCE_DIR}/examples TYPE DOC PATTERN CMakeLists.txt EXCLUDE
        PATTERN __pycache__ EXCLUDE)
# systemd looks here under /usr, /usr/local and ~/.local alike.
install(FILES systemd/berth-runner.service systemd/berth-serve.service systemd/berth-web.service
        DESTINATION ${CMAKE_INSTALL_DATADIR}/systemd/user)
# Not berth.tmpfiles: it makes /run/berth at each boot, and so would turn the system broker on for every client.
install(FILES systemd/berthd.service DESTINATION lib/systemd/system)
install(FILES systemd/berth.sysusers DESTINATION lib/sysusers.d RENAME berth.conf)

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_PACKAGE_CONTACT "berth maintainers <maintainers@berth.invalid>" CACHE STRING "The .deb's Maintainer")
set(CPACK_PACKAGE_FILE_NAME berth-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "lets jobs share GPUs without running out of memory")
set(CPACK_PACKAGE_DESCRIPTION
"berth waits until a job's memory is really free on some GPU, reserves it, runs
the job there, and frees it when the job's last process is gone. It has a
durable queue for sweeps, live views, and a library for C and C++.

It needs no set-up: each user's broker starts by itself. On a shared server,
enable berthd.service to have one broker serve everyone.")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_SOURCE_DIR}/arrange.cmake)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION utils)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# dpkg-shlibdeps insists on finding NVIDIA's libraries under the paths by which the cap's libraries name them.
set(stand_ins ${CMAKE_CURRENT_BINARY_DIR}/stand-ins)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${stand_ins})
file(MAKE_DIRECTORY "${stand_ins}/$ORIGIN/driver" "${stand_ins}/$ORIGIN/nvml")
file(CREATE_LINK ${PROJECT_BINARY_DIR}/src/libberth_cap_cuda_stub.so "${stand_ins}/$ORIGIN/driver/libcuda.so.1" SYMBOLIC)
file(CREATE_LINK ${PROJECT_BINARY_DIR}/src/libberth_cap_nvml_stub.so "${stand_ins}/$ORIGIN/nvml/libnvidia-ml.so.1" SYMBOLIC)
# CPack's own list would say that this package provides libcuda, since the cap's library has that soname.
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/shlibs
     "libberth ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR} berth (= ${PROJECT_VERSION})\n")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_BINARY_DIR}/shlibs)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
foreach(file postinst prerm postrm triggers)
  list(APPEND CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_SOURCE_DIR}/debian/${file})
endforeach()
include(CPack)
