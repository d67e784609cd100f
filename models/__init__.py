"""The bundled weights and their recipes. Installed as `vs_vsr.models`."""
