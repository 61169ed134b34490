package Loaded;

main::spin();
