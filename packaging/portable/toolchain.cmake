# Builds with the conda environment of environment.yml, whose folder is in the variable BERTH_TOOLCHAIN. The
# environment need not be activated.
set(toolchain $ENV{BERTH_TOOLCHAIN})
if(NOT EXISTS "${toolchain}/bin/x86_64-conda-linux-gnu-g++")
  message(FATAL_ERROR "BERTH_TOOLCHAIN is \"${toolchain}\", which has no compiler; "
                      "set it to the environment that was made from packaging/portable/environment.yml")
endif()

set(CMAKE_C_COMPILER ${toolchain}/bin/x86_64-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${toolchain}/bin/x86_64-conda-linux-gnu-g++)
set(CMAKE_MAKE_PROGRAM ${toolchain}/bin/ninja CACHE FILEPATH "")
# The host's own libraries are built for its glibc, so none of them may be found.
set(CMAKE_PREFIX_PATH ${toolchain})
set(CMAKE_FIND_ROOT_PATH ${toolchain})
foreach(kind LIBRARY INCLUDE PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-static-libstdc++ -static-libgcc -Wl,-rpath-link,${toolchain}/lib")
endforeach()
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
set(CMAKE_INSTALL_LIBDIR lib CACHE PATH "")
