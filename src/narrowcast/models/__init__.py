"""Models as other programs keep them: folders of shards, their configs, and quantized weights."""
