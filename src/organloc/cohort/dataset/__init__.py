"""From an index table to an nnU-Net data set of crops, and from its predictions back to the scans."""
