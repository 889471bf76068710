"""Start the app from a checkout or on a Space."""

from mostgan import Editor
from mostgan_app.interface import serve_app

if __name__ == "__main__":
    serve_app(Editor.load())
