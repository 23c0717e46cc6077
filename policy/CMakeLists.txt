tierline_layer(policy ABOVE profiler)

# Apart from the layer, so that the runtime never loads XGBoost.
if(XGBOOST_LIBRARY)
  add_library(tierline_trainer STATIC trainer/examples.cc trainer/fit.cc)
  tierline_compile_by_folder(tierline_trainer)
  target_link_libraries(tierline_trainer PUBLIC tierline_policy
                        PRIVATE ${XGBOOST_LIBRARY} Boost::headers)
endif()
