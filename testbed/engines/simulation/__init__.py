"""The simulate engine: modelled hosts, links and jobs on SimPy's clock."""
