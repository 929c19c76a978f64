"""Where and how work runs: devices, files, downloads and progress. Nothing here knows of phrases."""
