HeadWeights = evidence_map = fit_heads = None
