"""The OpenFlow controller: our applications on os-ken, Ryu's continuation. It runs as a process of its own."""
