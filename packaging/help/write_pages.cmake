# Writes a man page into `folder` for each command of the programs in `bin`.

string(TIMESTAMP DATE %Y-%m-%d UTC)
file(REMOVE_RECURSE ${folder})

# The arguments are the command's words.
function(write_page epilogue)
  list(JOIN ARGN - title)
  execute_process(COMMAND ${bin}/${ARGN} --help=man:${title} OUTPUT_VARIABLE page RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    # `berth top` and `berth web` are left out of a build that lacks their libraries.
    message(STATUS "No man page for ${title}")
    return()
  endif()
  string(CONFIGURE "${page}" page @ONLY)
  file(WRITE ${folder}/${title}.1 "${page}${epilogue}")
endfunction()

set(see_berth ".SH \"SEE ALSO\"\n.BR berth (1)\n")
execute_process(COMMAND ${bin}/berth --help=complete "" OUTPUT_VARIABLE completions COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "\n[a-z]+" commands "${completions}")
list(TRANSFORM commands STRIP)
foreach(command IN LISTS commands)
  write_page("${see_berth}" berth ${command})
endforeach()
write_page("${see_berth}" berth slurm gres)
write_page("${see_berth}" berth slurm health)
write_page("${see_berth}" berthd)
write_page("${see_berth}" berth-probe)
file(READ epilogue.man epilogue)
write_page("${epilogue}" berth)
