// Light or dark: as the system is, until the user chooses.

const CHOICE = "topicmesh-theme";

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(CHOICE) ?? "";
}

export function toggleTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const wanted = (localStorage.getItem(CHOICE) ?? system) === "dark" ? "light" : "dark";
  if (wanted === system) localStorage.removeItem(CHOICE);
  else localStorage.setItem(CHOICE, wanted);
  applyTheme();
}
