"""What threads do together: reductions, products, asynchronous copies, pipelines, roles and barriers."""
