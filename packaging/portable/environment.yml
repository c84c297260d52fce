# All that it takes to build berth with no root, for any host with glibc 2.28 or newer.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx_linux-64=12
  - sysroot_linux-64=2.28
  - cmake
  - ninja
  - cpp-expected
  - fmt=9.1
  - nlohmann_json
  - tomlplusplus=3.3
  - utfcpp
  - dbus
  - libboost-headers
  - libmicrohttpd
  - ncurses
  # The builds from number 100 on do without ICU, which is ten times the size of berth.
  - libsqlite=*=*_10*
  # These are for the packages alone.
  - patchelf
  - python=3.12
  - pip
  - setuptools
  - wheel
