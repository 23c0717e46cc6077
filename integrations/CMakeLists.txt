if(NOT TIERLINE_SANITIZE)
  add_subdirectory(preload)
  add_subdirectory(cli)
endif()
