"""The command line and the Gradio app."""
