//! The tour.

use crate::lab::{Lab, succeed};

#[test]
fn the_tour_ends_on_the_leak_and_what_to_try_next() {
    let lab = Lab::new();
    let tour = succeed(&mut lab.porthole(&["demo"]));
    let ending = tour.rsplit_once("$ porthole findings demo").unwrap().1;
    assert!(
        ending.contains("credential_then_connection") && ending.contains("Next, try:"),
        "{tour}"
    );
    assert_eq!(lab.row("select bytes_out from flows where remote_port = 8443")["bytes_out"], 23);
}
