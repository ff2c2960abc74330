// Keeps the page key, which gives the right to act. It is in localStorage, which only this origin
// can read, and never in a cookie, which a browser sends to every port of the host.
"use strict";

const LOGIN_ITEM = "rota-login";

// The redirect after a login ends in "#login=ID&page_key=KEY", and has no key if the link was
// read-only. Either way it replaces what an earlier login has left.
function storeNewLogin() {
  if (!location.hash.startsWith("#login=")) return;
  const login = location.hash.slice(1);
  history.replaceState(null, "", location.pathname + location.search);
  try {
    localStorage.setItem(LOGIN_ITEM, login);
  } catch {
    // The browser allows no storage, so the login is read-only.
  }
}

// Returns null if there is no key, or if it belongs to another login than the page on the screen.
function pageKey() {
  let stored;
  try {
    stored = new URLSearchParams(localStorage.getItem(LOGIN_ITEM) ?? "");
  } catch {
    return null;
  }
  const shownLogin = document.querySelector("footer")?.dataset.login;
  return stored.get("login") === shownLogin ? stored.get("page_key") : null;
}

function showOrHideButtons() {
  document.documentElement.classList.toggle("can-act", Boolean(pageKey()));
}

addEventListener("formdata", (event) => {
  const key = pageKey();
  if (key && event.target.matches("form.action")) event.formData.set("page_key", key);
});
addEventListener("storage", showOrHideButtons); // Another tab has logged in.
storeNewLogin();
showOrHideButtons();
