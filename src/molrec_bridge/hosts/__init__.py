"""What both adapters need and neither host defines."""
