"""Layouts of material as outlines, surfaces and meshes, whatever their physics."""
