"""Binary containers that no simulation program owns."""
