# The programs make their own man pages and completions from their tables of options, so neither can go stale.

install(FILES berth.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME berth)
install(FILES berth.zsh DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions RENAME _berth)
install(FILES berth.fish DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)

if(CMAKE_CROSSCOMPILING)
  message(STATUS "No man pages: making them runs the programs")
  return()
endif()

set(folder ${PROJECT_BINARY_DIR}/man/man1)
get_target_property(programs berth_programs MANUALLY_ADDED_DEPENDENCIES)
add_custom_command(OUTPUT ${folder}/berth.1
                   COMMAND ${CMAKE_COMMAND} -D bin=${PROJECT_BINARY_DIR}/bin -D folder=${folder} -P write_pages.cmake
                   DEPENDS ${programs} write_pages.cmake epilogue.man
                   WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} COMMENT "Writing the man pages" VERBATIM)
add_custom_target(man_pages ALL DEPENDS ${folder}/berth.1)
install(DIRECTORY ${folder} TYPE MAN)
