"""Tables in, evidence-QA datasets out."""
