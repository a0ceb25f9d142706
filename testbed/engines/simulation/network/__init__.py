"""The model of the network: links, their queues, and the TCP connections that share them."""
