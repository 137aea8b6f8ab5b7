use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use rocmtop_protocol::endpoint;

#[test]
fn a_socket_works_at_a_path_too_long_for_its_address() {
    let root = tempfile::tempdir().unwrap();
    let directory = endpoint::socket_dir(Some(&root.path().join("d".repeat(150)))).unwrap();
    let listener = endpoint::listen(&directory.join("a.sock")).unwrap();
    let _client = endpoint::connect(&directory.join("a.sock")).unwrap();
    assert!(endpoint::peer_is_trusted(listener.accept().unwrap().0));
}

#[test]
fn a_private_directory_is_closed_to_others_and_is_never_a_link() {
    let root = tempfile::tempdir().unwrap();
    let (open, link) = (root.path().join("open"), root.path().join("link"));
    fs::create_dir(&open).unwrap();
    fs::set_permissions(&open, fs::Permissions::from_mode(0o777)).unwrap();
    symlink(&open, &link).unwrap();
    assert!(endpoint::make_private_dir(&link).is_err());
    endpoint::make_private_dir(&open).unwrap();
    assert_eq!(fs::metadata(&open).unwrap().permissions().mode() & 0o777, 0o700);
}
