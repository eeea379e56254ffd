// Takes the token out of the address, so that no history or bookmark keeps it, and signs in.
function signIn() {
  const form = document.querySelector("form");
  form.elements.token.value = location.hash.slice(1);
  history.replaceState(null, "", location.pathname);
  form.submit();
}

if (location.hash) signIn();
addEventListener("hashchange", signIn);
