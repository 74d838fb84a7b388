import pytest

from nerfcli.errors import UserError
from nerfcli.poses.pictures import Picture
from nerfcli.poses.reference import positions_of, read_reference

PICTURES = [
    Picture("a_1.jpg", "a 1.HEIC", (8, 8)),
    Picture("v1.2.jpg", "v1.2.jpg", (8, 8)),
    Picture("left/café.jpg", "left/café.jpg", (8, 8)),
    Picture("right/café.jpg", "right/café.jpg", (8, 8)),
]


def read(folder, content):
    path = folder / "places.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return {name: list(place) for name, place in positions_of(PICTURES, read_reference(path), path).items()}


@pytest.mark.parametrize(
    "content",
    [
        "a 1.HEIC,1.5,-2,0.003\nv1.2.jpg,4,5,6",
        "\ufeffname,x,y,z\r\na 1.HEIC,1.5,-2,3E-03\r\nv1.2.jpg,4,5,6\r\n,,,\r\n\r\n",
        "Name;X;Y;Z\ra 1.HEIC;1,5;-2;0,003\rv1.2.jpg;4;5;6\r",
        "sep=;\na 1.HEIC;1,5;\N{MINUS SIGN}2;0,003;\nv1.2.jpg;4;5;6;\n",
        "a 1.HEIC\t1,5\t-2\t0,003\nv1.2.jpg\t4\t5\t6\n",
        '"a 1.HEIC", "1,5", "-2", "0,003"\n"v1.2.jpg", 4, 5, 6\n',
        '"a 1.HEIC"   1.5  -2 .003\n  v1.2.jpg 4 5 +6 \n',
        "# Cameras; measured, twice\n#Label,X/Easting,Y/Northing,Z/Altitude,Error\na 1,1.5,-2,0.003,9\nv1.2,4,5,6,9\n",
        "Z (m),File name,Y (m),X (m),note\n0.003,A 1.heic,-2,1.5,low; dark\n6,V1.2.JPG,5,4\n,left/café.jpg,,\n",
        ",name,x,y,z\n0,C:\\Photos\\a 1.jpg,1.5,-2,0.003\n1,images/v1.2.jpg,4,5,6\n2,v1.2.jpg,4,5,6\n",
        " \nname,x,y,z\n   \na 1,1.5,-2,0.003\n \t\N{NO-BREAK SPACE}\nv1.2,4,5,6\n  ",
        "name,x,y,z\na 1,1.5,-2,0.003\nv1.2.jpg  4 5 6\n",
        "v1.2.jpg 4 5 6\na 1,1.5,-2,0.003\n",
        "name x y z\na 1,1.5,-2,0.003\nv1.2,4,5,6\n",
        '# name y x z\n"a 1" -2 1.5 0.003\nv1.2\t5 4  6\n',
        "Converted from lat and lon\nname,x,y,z\na 1,1.5,-2,0.003\nv1.2,4,5,6\n",
        "Yard, north side, 3 May 2024\nUnits:;m\n\nName;Y;X;Z\na 1;-2;1,5;0,003\nv1.2;5;4;6\n",
        'Survey of 3 May, in metres\nname x y z\n"a 1" 1.5 -2 0.003\nv1.2 4 5 6\n',
        "Converted from lat and lon\na 1,1.5,-2,0.003\nv1.2,4,5,6\n",
        "Yard\r\nname\tx\ty\tz\r\na 1\t1.5\t-2\t0.003\r\nv1.2\t4\t5\t6\r\n".encode("utf-16"),
    ],
)
def test_a_table_as_programs_save_it_reads_like_a_clean_one(tmp_path, content):
    assert read(tmp_path, content) == {"a_1.jpg": [1.5, -2, 0.003], "v1.2.jpg": [4, 5, 6]}


def test_a_folder_tells_equal_names_apart_however_accents_are_stored(tmp_path):
    assert read(tmp_path, "right/cafe\u0301.jpg,1,2,3") == {"right/café.jpg": [1, 2, 3]}


def test_names_that_match_nothing_are_counted(tmp_path, caplog):
    assert read(tmp_path, "other.jpg,1,2,3\nmiddle/café.jpg,1,2,3\nv1.2,4,5,6") == {"v1.2.jpg": [4, 5, 6]}
    assert "2 names" in caplog.text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no positions"),
        ("name,x,y,z\n", "no positions"),
        ("v1.2,1,5,2,5,3,5", "decimal commas"),
        ("a 1,1,2,3\nv1.2,1,2", "line 2"),
        ("v1.2,1,nan,3", "'nan' is not"),
        ("v1.2,1,1e999,3", "'1e999' is not"),
        ('v1.2,"1,234",2.5,3', "thousands"),
        ("name,latitude,longitude,altitude\nv1.2,48.1,11.5,500", "must be lengths"),
        ("name,lat,lon,alt,yaw\nv1.2,48.1,11.5,500,0", "must be lengths"),
        ("v1.2,1,2,3\nv1.2.jpg,1,2,4", "two positions"),
        ("café.jpg,1,2,3", "left/café.jpg or right/café.jpg"),
        ("café.jpg,1,2,3".encode("cp1252"), "CSV UTF-8"),
        ("  \n", "no positions"),
        ("Yard\nname,Lat (deg),Lon (deg),alt\nv1.2,48.1,11.5,500", "must be lengths"),
        ("Yard\nid,N,E,H\nv1.2,1,2,3", "line 2: 'N' is not"),
        ("name,x,y,z\na 1,1,2,3\nv1.2,1,2", "line 3"),
    ],
)
def test_an_unclear_table_is_refused_with_the_cause(tmp_path, content, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, content)
