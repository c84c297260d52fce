set(CURSES_NEED_WIDE ON)
set(CURSES_NEED_NCURSES ON)
find_package(Curses REQUIRED)
# Some systems keep terminfo's functions in a library of their own.
find_library(TINFO_LIBRARY NAMES tinfow tinfo)

berth_part(programs/top berth_ui ${CURSES_NCURSES_LIBRARY} $<$<BOOL:${TINFO_LIBRARY}>:${TINFO_LIBRARY}>)
target_include_directories(berth_programs_top SYSTEM PRIVATE ${CURSES_INCLUDE_DIRS})
berth_program(berth-top programs/top)
