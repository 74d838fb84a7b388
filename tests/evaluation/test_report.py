from nerfcli.evaluation.report import output_stems


def test_outputs_stay_inside_the_folder():
    names = ["../../up.jpg", "/etc/root.jpg", "C:\\photos\\drive.jpg", "left/a.b.jpg"]
    assert output_stems(names) == ["__/__/up", "etc/root", "photos/drive", "left/a.b"]


def test_frames_that_differ_only_in_suffix_or_case_get_files_of_their_own():
    stems = output_stems(["a.jpg", "a.png", "A.jpg", "b.jpg"])
    assert len({stem.casefold() for stem in stems}) == 4
    assert stems[-1] == "b"
