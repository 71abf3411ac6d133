"""From a graph to a Program: descs and strides, partitions, resources and bindings."""
