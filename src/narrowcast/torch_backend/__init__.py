"""`torch.compile(model, backend="narrowcast")`. PyTorch finds it through an entry point.

It rewrites the graph that Dynamo captured, whose nodes are the calls that the model itself made.
Whatever is not rewritten therefore runs exactly as it does in eager mode.

    nodes     what a node does, as far as it is known
    fusion    replaces a layer, and what can follow it in one kernel, by a single node
    layouts   decides where channels may stay last, and restores eager's strides elsewhere
    layers    the new nodes, which keep prepared weights
    watching  notices when weights have changed, by their `digest`
"""
