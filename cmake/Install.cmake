# One relocatable tree. In a wheel its root is the Python package's folder.
include(CMakePackageConfigHelpers)

set_target_properties(tierline_preload PROPERTIES INSTALL_RPATH $ORIGIN)
install(TARGETS tierline tierline_preload LIBRARY DESTINATION lib)

install(FILES allocator/units.h allocator/units_text.h DESTINATION include/tierline/allocator)
install(FILES offload/api.h offload/checkpoint_api.h offload/device_api.h offload/json_api.h
              offload/optim_api.h
        DESTINATION include/tierline/offload)
install(FILES offload/libc/patch.h DESTINATION include/tierline/offload/libc)
install(FILES integrations/torch/torch.h integrations/torch/optim/optim.h
        DESTINATION include/tierline)
install(FILES integrations/torch/checkpoint/checkpoint.h DESTINATION include/tierline/checkpoint)
# The plugin ships as source, because it must be compiled against the user's own libtorch.
install(DIRECTORY integrations/torch DESTINATION share FILES_MATCHING PATTERN *.cc PATTERN *.h)

write_basic_package_version_file(TierlineConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/TierlineConfig.cmake ${PROJECT_BINARY_DIR}/TierlineConfigVersion.cmake
        DESTINATION lib/cmake/Tierline)

# The command needs the Python package around it, which only pip installs.
if(SKBUILD)
  install(TARGETS tierline_cli RUNTIME DESTINATION bin)
  if(TARGET tierline_train)
    install(TARGETS tierline_train RUNTIME DESTINATION bin)
  endif()
  install(FILES integrations/python/bootstrap/sitecustomize.py DESTINATION share/bootstrap)
endif()
