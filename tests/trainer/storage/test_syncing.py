def test_a_commit_goes_through_to_the_disk_on_macos_too(state):
    full = 2
    assert state.database.value("PRAGMA synchronous") == full
    assert state.database.value("PRAGMA fullfsync")
