tierline_layer(policy ABOVE profiler)
