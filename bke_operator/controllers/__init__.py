"""The reconcilers of BKENodes and BKEClusters. Only the leader runs them."""
