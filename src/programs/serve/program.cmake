# Only the headers of Boost.Beast are used, and only by http_parser.cpp.
find_path(BEAST_INCLUDE_DIR boost/beast/http/parser.hpp REQUIRED)

berth_part(programs/serve berth_ui)
target_include_directories(berth_programs_serve SYSTEM PRIVATE ${BEAST_INCLUDE_DIR})
berth_program(berth-serve programs/serve)
