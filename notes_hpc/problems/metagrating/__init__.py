"""A silicon grating that deflects a plane wave into one diffraction order."""
