"""The convolution layers that `bench` and `testcase` make, and how they are judged."""
