// Fetches the page again every few seconds, and swaps its main part without losing the reader's place.
"use strict";

const places = (main) => [...main.querySelectorAll("a, [tabindex]")];

function swap(fresh) {
  const main = document.querySelector("main");
  const active = document.activeElement;
  const focused = places(main).indexOf(active);
  const scrolls = [...main.querySelectorAll(".scroll, .log")].map((box) => [box.scrollLeft, box.scrollTop]);
  main.replaceWith(fresh);
  fresh.querySelectorAll(".scroll, .log").forEach((box, at) => box.scrollTo(...(scrolls[at] ?? [0, 0])));
  if (focused >= 0) {
    const link = active.getAttribute("href");
    const same = link && places(fresh).find((each) => each.getAttribute("href") === link);
    (same || places(fresh)[focused])?.focus({ preventScroll: true });
  }
}

async function refresh() {
  const stale = document.getElementById("stale");
  const began = performance.now();
  if (!document.hidden && getSelection().isCollapsed) {
    try {
      const response = await fetch(location.href, { signal: AbortSignal.timeout(30000) });
      const text = await response.text();
      const fresh = new DOMParser().parseFromString(text, "text/html").querySelector("main");
      if (fresh) swap(fresh);
      stale.textContent = fresh ? "" : text;
    } catch {
      stale.textContent = "The cluster does not answer. This is how it last looked.";
    }
    stale.hidden = !stale.textContent;
  }
  setTimeout(refresh, Math.min(Math.max(3000, 20 * (performance.now() - began)), 10000));
}

setTimeout(refresh, 3000);
