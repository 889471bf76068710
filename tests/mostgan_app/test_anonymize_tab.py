import gradio as gr

from mostgan_app.tabs.anonymize import AnonymizeTab
from mostgan_app.tabs.anonymize_state import AnonymizeState, PhotoEntry
from mostgan_app.tabs.preview import Preview
from mostgan_app.tabs.session import Session
from mostgan_app.tabs.viewer import HIGHLIGHT_COLOR


def test_face_that_the_second_search_covers_is_shown_as_covered(editor, closeup, monkeypatch):
    crowd, replaced_crowds = editor.search(closeup), []

    def keep_faces(crowd, *_):
        replaced_crowds.append(crowd)
        return crowd.photo.pixels.copy()

    monkeypatch.setattr("mostgan.editor.anonymization.replace_faces", keep_faces)
    with gr.Blocks():
        tab = AnonymizeTab(editor)
    state, session = AnonymizeState([PhotoEntry("me.png", crowd)]), Session(tab.label)
    assert crowd.list_actions() == ["replaced"]
    for show_original in (False, True):
        state.show_original = show_original
        view = tab.render_view(state, session)
        assert view[tab.photo_radio]["choices"] == [("1. me.png: 1 face: 1 covered", 0)]
        assert [outline["color"] for outline in view[tab.image_viewer]["outlines"]] == [HIGHLIGHT_COLOR]
        assert Preview(view[tab.image_viewer]["image"]).url
    assert len(replaced_crowds) == 1
