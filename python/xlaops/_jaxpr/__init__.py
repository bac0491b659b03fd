"""Reading, walking and rewriting jaxprs."""
